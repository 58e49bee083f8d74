"""What reads the ledger for its owners: runs, standing budgets, history and calibration."""
