"""The same scripted agent on hardwon and on its peers."""
