"""The pace source: how far along were earlier runs of this application at this much work?"""
