"""Support vector regression in kernlab's conventions, and its search."""
