"""The record of a trace, the stand-ins that it runs on, and the program that it becomes."""
