"""Two published studies, run on the user's records and repeated over many train/test splits.

``driver.run_study`` runs a ``StudyProtocol``, which ``backbreak`` and ``vibration`` implement.
"""
