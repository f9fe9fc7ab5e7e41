"""Narrow candidates down to the one that should ship."""
