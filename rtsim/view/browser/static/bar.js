// The bar that never scrolls: each rig's state, and the emergency stop.

import { seconds } from "./format.js";
import { call, Refusal } from "./link.js";
import { isSilent, linkIsStale, linkSilence, nameOf, silenceOf, state, statusOf } from "./state.js";
import { goTo } from "./timeline.js";
import { reactive, watch } from "./vue.js";

const CONFIRM_MS = 700; // the page owes the user an outcome within a second
const ADVICE = "Use the wired stop.";

/** The outcome of the last stop, by the rig's identifier: { text, level }. */
const outcomes = reactive({});
const presses = {};

/** The request is never given up, since a stop that comes late is better than none. */
async function stopRig(rig) {
  const press = (presses[rig.id] = {});
  const show = (level, text) => presses[rig.id] === press && (outcomes[rig.id] = { level, text });
  show("caution", "Stopping…");
  const timer = setTimeout(() => show("bad", `Stop NOT confirmed: no answer has come. ${ADVICE}`), CONFIRM_MS);
  try {
    const { failure, ended } = await call("stop", { source: rig.id });
    if (failure) show("bad", `${failure}. ${ADVICE}`);
    else show("good", ended ? "Stopped: the run has ended." : "Stopped: the rig confirmed it.");
  } catch (error) {
    const why = error instanceof Refusal ? error.message : "the viewer cannot be reached";
    show("bad", `Stop NOT confirmed: ${why}. ${ADVICE}`);
  }
  clearTimeout(timer);
}

const liveRigs = () => state.rigs.filter((rig) => rig.kind === "rig");
const stopAll = () => liveRigs().forEach(stopRig);

// An outcome is of the past once the rig has been reset or has started again.
watch(
  () => liveRigs().map((rig) => {
    const resets = rig.events.filter((event) => event.text === "fault cleared");
    return { id: rig.id, era: `${rig.summary.version} ${resets.at(-1)?.time}`, fault: statusOf(rig).fault };
  }),
  (now, before) => {
    for (const { id, era, fault } of now) {
      const was = before.find((each) => each.id === id);
      if (was && !fault && (was.fault || was.era !== era)) delete outcomes[id];
    }
  },
);

// Ctrl-X, as in the terminal monitor, unless there is text to cut.
addEventListener("keydown", (event) => {
  const isCutting = event.target.selectionStart !== event.target.selectionEnd;
  if (event.ctrlKey && event.key.toLowerCase() === "x" && !isCutting && !event.repeat) stopAll();
});

const LEVELS = { running: "good", paused: "caution", starting: "caution", fault: "bad" };

function badgesOf(source) {
  const status = statusOf(source);
  if (source.kind !== "rig") return [{ text: source.kind }];
  if (!status.state) return [{ text: "waiting for a rig" }];
  const arming = status.armed ? "armed" : "disarmed";
  if (source.summary.ended && !linkIsStale()) return [{ text: "ended", level: status.fault ? "bad" : "" }];
  if (isSilent(source)) {
    return [
      { text: `stale for ${silenceOf(source).toFixed(0)} s`, level: "bad" },
      { text: `was ${status.state}, ${arming}` },
    ];
  }
  return [
    { text: status.state, level: LEVELS[status.state] },
    { text: arming, level: status.armed ? "caution" : "" },
  ];
}

function lineOf(source) {
  const status = statusOf(source);
  const isLog = source.kind === "log";
  const logged = isLog ? source.events.find((event) => event.kind === "fault") : null;
  const step = source.description?.step;
  return {
    source,
    name: nameOf(source) || "rtsim",
    badges: badgesOf(source),
    clock: !isLog && status.time !== undefined ? `${seconds(status.time, 0.01)} s` : "",
    fault: logged?.text ?? status.fault,
    faultTime: logged?.time ?? (step && status.fault_tick !== null ? status.fault_tick * step : undefined),
    problem: source.summary.problem,
    outcome: outcomes[source.id],
    stale: isSilent(source),
  };
}

export default {
  computed: {
    lines: () => [...state.rigs, ...state.logs].map(lineOf),
    stoppable: () => liveRigs().length,
    silence: () => (linkIsStale() ? linkSilence().toFixed(0) : null),
  },
  methods: {
    stopAll,
    seconds,
    goToFault({ source, faultTime }) {
      const isShown = source.kind === "log" || !state.logs.length;
      if (isShown && Number.isFinite(faultTime)) goTo(faultTime + source.offset);
    },
  },
  template: `
    <header class="bar" :class="{ silent: silence }">
      <button v-if="stoppable" class="stop" title="Stops every rig on this page (Ctrl-X)" @click="stopAll">
        Emergency stop
      </button>
      <div v-if="silence" class="alarm bad" role="alert">
        No answer from the viewer for {{ silence }} s. Everything here is stale.
      </div>
      <div class="lines">
        <div v-for="line in lines" :key="line.source.id" class="line">
          <h1>{{ line.name }}</h1>
          <span v-for="badge in line.badges" class="badge" :class="badge.level">{{ badge.text }}</span>
          <span v-if="line.clock" class="clock" :class="{ stale: line.stale }">{{ line.clock }}</span>
          <span v-if="line.outcome" class="outcome" :class="line.outcome.level" role="alert">{{ line.outcome.text }}</span>
          <button v-if="line.fault" class="fault" :title="line.fault" @click="goToFault(line)">
            <span>{{ line.fault }}</span>
          </button>
          <span v-if="line.problem" class="quiet">{{ line.problem }}</span>
        </div>
      </div>
    </header>`,
};
