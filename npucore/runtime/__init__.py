"""This package finds, opens and runs bundles. It never builds one."""
