"""A folder of Parquet parts that later runs add to.

A capture is known by the frames that were really read from it (`content`), never by its name or
its times. A file that the folder has not seen as it is now is extracted into a hidden draft
(`drafts`). Only then is it known what the file held, and the draft's rows are added, put in the
place of a shorter reading, or dropped (`changes`). Each such step is the rename of one part, which
lists its own captures (`footer`), so a run may be killed at any moment.
"""
