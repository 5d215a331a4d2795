"""Works out how far a job has come from what it states and prints. It opens no file of a job's."""
