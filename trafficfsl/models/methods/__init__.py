"""The methods. Each owns its options, and meets the contract in `models/contract.py`."""
