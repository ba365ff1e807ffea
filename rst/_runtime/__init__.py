"""What every layer stands on: storage, ranks, hardware, seeds and tracking. It knows nothing of models or runs."""
