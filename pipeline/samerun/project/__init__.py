"""Read and write the user's project folder: the plan, its locks and the files that cells get."""
