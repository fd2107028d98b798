"""Guarded terminal sends: text is typed into a terminal only while an agent there is ready for it.

`sending` is the way in. Before every write it asks the `guard`, which judges what one of the `providers` reports.
"""
