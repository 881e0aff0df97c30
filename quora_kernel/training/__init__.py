"""How does a model learn? The loop, prediction, the workers' turns and blending."""
