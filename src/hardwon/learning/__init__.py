"""What makes a lesson, and which lessons fit a request."""
