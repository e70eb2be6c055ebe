"""What a healthy request costs in Spillway, and in other proxies."""
