"""What the runtime needs of the machine: extras, folders, subprocesses and start-up."""
