"""What a correct engine makes true, and the judge. Imports only the standard library."""
