"""What marks a reply, or a pair: assertions, a judge or a reward model."""
