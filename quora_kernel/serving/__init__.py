"""How are trained models kept, and used again?"""
