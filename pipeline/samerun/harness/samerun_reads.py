"""Note which of the project's files a build reads."""
