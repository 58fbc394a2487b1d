"""What a metric learns from: classes, continuous targets, and lists of constraints."""
