"""Building until the wheel is good: try, diagnose, repair by general rules, and try again."""
