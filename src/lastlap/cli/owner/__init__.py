"""The commands of a job's owner. They need no key, and import nothing heavy."""
