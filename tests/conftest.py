import os

from hypothesis import settings

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
# oneDNN's kernels differ from TensorFlow's own on NaN and on what they refuse, and only some CPUs get them.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")
