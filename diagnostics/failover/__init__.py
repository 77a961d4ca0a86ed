"""Whose result is an evaluation that fails over from one model to another?"""
