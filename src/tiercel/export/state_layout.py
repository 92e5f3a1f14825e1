"""Indices into the header of an exported NPC's state list. The tables follow the header.

The layout is a file format: games keep these lists in their saved games.
"""

# Fields that are never negative.
FINGERPRINT = 0  # A checksum of the exported rules.
SKILL_LEVEL = 1
MODE = 2  # A MODE_ constant of `policy_selection`.
HAS_PROMOTED_POLICY = 3
HAS_IMPORTED_CANDIDATE = 4  # A version 0.5 state was loaded, and its values are not yet tested.
IS_EPISODIC = 5  # Whether segments end with episodes, or after a fixed number of steps.
EPISODES_PER_SEGMENT = 6  # 0 until the first episodic segment has ended.
EPISODE_STEPS = 7
SEGMENT_STEPS = 8
SEGMENT_EPISODES = 9
SEGMENT_UNREWARDED_STEPS = 10
MAX_SEGMENT_STEPS = 11  # The longest segment or first episode of the incumbent.
COOLDOWN = 12  # Segments that the incumbent plays before the next exploration.
BACKOFF = 13  # The cooldown after the next exploration that gains nothing.
EXPLORATION_COUNT = 14  # Segments summed in EXPLORATION_GAIN.
LAST_COST = 15  # The last charge to the budget.
REFERENCE_SKILL_LEVEL = 16  # The skill level at the last update of INCUMBENT_STATS.

# Fields of either sign.
FIRST_SIGNED_FIELD = 17
SEGMENT_RETURN = 17
BUDGET = 18  # The return that exploration may lose. Negative after an overrun.
EXPLORATION_GAIN = 19  # The return of recent exploration, less the incumbent's mean.
BASELINE_RETURN = 20  # The baseline's last measured mean, while a promoted policy is the incumbent.

# Running statistics. Each has the three fields COUNT, VARIANCE and MEAN.
COUNT = 0
VARIANCE = 1
MEAN = 2
STATS_SIZE = 3
FIRST_STATS = 21
REWARD_STATS = 21  # Of single rewards. The others are of segment returns.
INCUMBENT_STATS = 24
OUTLIER_STATS = 27  # The current run of outliers on one side of the incumbent's mean.
CHALLENGER_STATS = 30  # The two sides of the current test.
CONTROL_STATS = 33

HEADER_SIZE = 36

# A version 0.5 state has the same FINGERPRINT and SKILL_LEVEL, then these fields, then one table.
LEGACY_REWARD_COUNT = 3
LEGACY_REWARD_MEAN = 4
LEGACY_REWARD_VARIANCE = 5
LEGACY_HEADER_SIZE = 6
