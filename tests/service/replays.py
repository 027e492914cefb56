from rtsim import read_log
from rtsim.service.replay import replay, rig_of


def again(paths, *overrides, trusted=False):
    log = read_log(paths)
    return replay(log, rig_of(log, overrides, trusted, None), altered=bool(overrides))
