"""A long run through every kind of trouble, judged by the clients' own tally."""
