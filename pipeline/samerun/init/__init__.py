"""Write a first plan from what a project declares. None of the project's code runs."""
