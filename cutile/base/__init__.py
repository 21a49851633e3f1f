"""The vocabulary that every stage shares: dtypes, enums, errors, options and signatures."""
