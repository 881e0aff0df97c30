"""The networks, and the recurrent layer that they share."""
