"""Every number of a report, computed from its inputs."""
