"""What runs the app. Nothing here is for an app to import."""
