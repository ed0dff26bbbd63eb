"""Starting engines and talking to them."""
