"""The runtime of one home: it connects the store, models, policy and features, and runs turns and commands."""
