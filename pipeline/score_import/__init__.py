"""Reading the score files of other tools into records for the database."""
