"""What is learned: each task is its settings, loss, scores and prediction."""
