"""What is predicted, and how is it scored and submitted?"""
