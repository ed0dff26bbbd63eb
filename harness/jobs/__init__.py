"""What the commands do. Each job makes its checks through `jobs.run`."""
