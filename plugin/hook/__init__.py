"""The service beside the scheduler: it reads the queue, journals decisions and applies them."""
