"""Run trees and metrics, and the backends that take them."""
