"""What an operator asks: what is offered, why, whether it works, and how to remove it."""
