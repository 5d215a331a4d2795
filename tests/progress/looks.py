"""Plays text to a job, one look a second."""

from pathlib import Path

from lastlap.progress.job import JobProgress
from lastlap.progress.reader_files import load_readers

CASES = Path(__file__).with_name("cases")
READERS = load_readers()


def job_with(readers=READERS, command="", inputs=None, files=None, patterns=(), key=b"key"):
    """`inputs` are fed; `files` are only there to be asked for."""
    job = JobProgress(readers, patterns, key, lambda name, most: (files or {}).get(name))
    job.feed_arguments(command.split(), 0)
    for name, text in (inputs or {}).items():
        job.feed_input(name, text, 0)
    return job


def play(job, pieces, start_s=1):
    """The beliefs after each piece."""
    course = []
    for age_s, piece in enumerate(pieces, start_s):
        job.feed_output("log", piece, age_s)
        course.append(job.beliefs(age_s))
    return course


def shares(course, layer="best"):
    return [(belief := getattr(beliefs, layer)) and belief.share for beliefs in course]


def last(pieces, **options):
    return play(job_with(**options), pieces)[-1].best
