// The controls that --operate gives: arming, parameters, jogging, zeroing, faults, notes and saving.

import { act, endJog, jogging, startJog } from "./actions.js";
import { display, matcher, number } from "./format.js";
import { sleep, tryCall } from "./link.js";
import { isSilent, nameOf, state, statusOf } from "./state.js";

const MOST_LISTED = 30;
const VALUES_MS = 500;
const CONFIRM_FOR_MS = 10000;
const RATIO_FAULTS = ["scale", "weak"]; // their value has no unit
const LIMIT_WORDS = { minimum: "at least", exclusiveMinimum: "above", maximum: "at most" };

/** A parameter's value as text that can be typed back. */
function spelled(value, shape, factor) {
  if (!Array.isArray(value)) return typeof value === "number" ? String(Number((value * factor).toPrecision(9))) : value;
  const size = value.length / shape[0];
  const item = (index) => (shape.length > 1 ? value.slice(index * size, (index + 1) * size) : value[index]);
  return `[${Array.from({ length: shape[0] }, (_, index) => spelled(item(index), shape.slice(1), factor)).join(", ")}]`;
}

/** The unit that a parameter is shown in. One that takes any unit, or either of two, is shown in SI. */
function unitOf({ unit }) {
  return unit === "*" ? { unit: "", factor: 1 } : display(unit);
}

/** That unit, as it is written beside a field. */
const unitLabel = (parameter) => unitOf(parameter).unit.replace("|", " or ") || (parameter.unit ? "SI" : "");

/** What was typed, with the unit that the page shows beside the field if it has none of its own. */
function withUnit(text, parameter, per = "") {
  const { unit, factor } = unitOf(parameter);
  const isBare = /[\d.\]]$/.test(text.trim()) && !/[a-df-z]/i.test(text);
  return factor !== 1 && isBare ? `${text} ${unit}${per}` : text;
}

const Parameter = {
  props: ["rig", "name", "parameter", "value"],
  data: () => ({ typed: null }),
  computed: {
    text() {
      return spelled(this.value, this.parameter.shape ?? [this.parameter.size], unitOf(this.parameter).factor) ?? "";
    },
    unit() {
      return unitLabel(this.parameter);
    },
    limits() {
      const { factor } = unitOf(this.parameter);
      const limits = Object.entries(this.parameter.limits ?? {});
      return limits.map(([key, limit]) => `${LIMIT_WORDS[key]} ${number(limit * factor, 4)}`).join(", ");
    },
  },
  methods: {
    async set() {
      if (this.typed === null) return;
      const given = { name: this.name, value: withUnit(this.typed, this.parameter) };
      if ((await act(this.rig, "set", given, `Setting ${this.name}`)) === undefined) return;
      await sleep(VALUES_MS + 100); // until the value has been read back
      if (given.value === withUnit(this.typed ?? "", this.parameter)) this.typed = null;
    },
  },
  template: `
    <form class="field" :title="parameter.description" @submit.prevent="set">
      <span class="name">{{ name }} <small>{{ limits }}</small></span>
      <div class="tools">
        <input :aria-label="name" :class="{ edited: typed !== null }" :value="typed ?? text"
          @input="typed = $event.target.value" @keydown.esc="typed = null" />
        <span class="unit">{{ unit }}</span>
        <button :disabled="typed === null" :aria-label="'Set ' + name">Set</button>
      </div>
    </form>`,
};

const JogControls = {
  props: ["rig", "parameters"],
  data: () => ({ name: "", mode: "rate", amount: "" }),
  computed: {
    jogging: () => jogging.value,
    names() {
      const elements = ([name, { size }]) => (size > 1 ? Array.from({ length: size }, (_, at) => `${name}[${at}]`) : name);
      return Object.entries(this.parameters).filter(([, { size }]) => size <= 64).flatMap(elements);
    },
    parameter() {
      return this.parameters[this.name] ?? this.parameters[this.name.replace(/\[\d+\]$/, "")];
    },
    unit() {
      return (unitLabel(this.parameter ?? { unit: "" }) || "SI") + (this.mode === "rate" ? " a second" : "");
    },
  },
  unmounted: endJog,
  methods: {
    endJog,
    start(direction, event) {
      if (event.repeat || event.button) return;
      const size = withUnit(this.amount.trim().replace(/^[-+]/, ""), this.parameter, this.mode === "rate" ? "/s" : "");
      startJog(this.rig, this.name, { [this.mode]: (direction < 0 ? "-" : "") + size }, direction);
    },
  },
  template: `
    <div class="tools">
      <input v-model="name" list="jogged" placeholder="Parameter" aria-label="Parameter to jog" />
      <datalist id="jogged"><option v-for="each in names" :value="each" /></datalist>
    </div>
    <div class="tools">
      <select v-model="mode" aria-label="Kind of jog">
        <option value="rate">Move at a rate, then stay</option>
        <option value="value">Hold a value, then go back</option>
      </select>
    </div>
    <div class="tools">
      <input v-model="amount" :placeholder="mode === 'rate' ? '10 deg/s' : '0.5 N*m'" aria-label="Amount of the jog" />
      <span class="unit">{{ unit }}</span>
      <button v-for="direction in [-1, 1]" class="jog" :class="{ primary: jogging === direction }"
        :disabled="!parameter || !amount.trim()" @pointerdown="start(direction, $event)" @pointerleave="endJog"
        @keydown.space.prevent="start(direction, $event)" @keydown.enter.prevent="start(direction, $event)"
        @blur="jogging === direction && endJog()" @contextmenu.prevent>Jog {{ direction < 0 ? "−" : "+" }}</button>
    </div>`,
};

const RigControls = {
  components: { Parameter, JogControls },
  props: ["rig"],
  data() {
    return {
      parameters: {},
      faults: {},
      values: {},
      problem: "",
      query: "",
      confirming: false,
      zero: { encoder: "", to: "0" },
      fault: { target: "", kind: "bias", settings: {} },
      note: "",
      file: `${nameOf(this.rig).replace(/[^\w-]+/g, "_").replace(/^-+/, "")}-tuned.toml`,
    };
  },
  computed: {
    status() {
      return statusOf(this.rig);
    },
    silent() {
      return isSilent(this.rig);
    },
    matching() {
      return Object.keys(this.parameters).filter(matcher(this.query)).sort();
    },
    listed() {
      return this.matching.slice(0, MOST_LISTED);
    },
    signals() {
      return this.rig.description.signals.map((signal) => signal.name);
    },
    encoders() {
      return this.signals.flatMap((name) => name.match(/^(encoder\..+)\.position$/)?.[1] ?? []);
    },
    zeroQuantity() {
      return this.quantityOf(`${this.zero.encoder}.position`);
    },
    faultTargets() {
      return ["all", ...new Set(this.signals.flatMap((name) => [name.replace(/\.[^.]*$/, ""), name]))];
    },
    faultKeys() {
      const own = (this.faults[this.fault.kind] ?? "").split(" ").filter(Boolean);
      const keys = this.fault.kind === "clear" ? [] : [...own, "duration"];
      const amount = this.quantityOf(this.fault.target).unit;
      const value = RATIO_FAULTS.includes(this.fault.kind) ? "" : amount;
      const units = { value, rate: amount, duration: "s", delay: "s" };
      return keys.map((key) => {
        const name = key.replace("!", "");
        return { name, required: key.endsWith("!"), unit: units[name] ?? "" };
      });
    },
  },
  async mounted() {
    const onRefusal = (text) => (this.problem = text);
    const source = this.rig.id;
    this.zero.encoder = this.encoders[0] ?? "";
    while (!this.isGone) {
      if (!Object.keys(this.faults).length) Object.assign(this, await tryCall("catalogue", { source }, 5000, onRefusal));
      const answer = this.listed.length && (await tryCall("parameters", { source, names: this.listed }, 5000, onRefusal));
      if (answer) Object.assign(this, { values: answer.values, problem: "" });
      await sleep(VALUES_MS);
    }
  },
  unmounted() {
    this.isGone = true;
  },
  methods: {
    nameOf,
    unitLabel,
    /** A signal or an element as a parameter, which has a `unit`. Anything else, such as a table, takes any unit. */
    quantityOf(target) {
      const signal = this.rig.description.signals.find(({ name, elements }) => name === target || elements.includes(target));
      return { unit: signal?.unit || "*" };
    },
    run(action, given, what) {
      return act(this.rig, action, given, what);
    },
    async askToArm() {
      const asked = (this.confirming = performance.now());
      await this.$nextTick();
      this.$refs.cancel.focus();
      await sleep(CONFIRM_FOR_MS);
      if (this.confirming === asked) this.confirming = false;
    },
    arm() {
      this.confirming = false;
      this.run("arm", {}, "Arming");
    },
    zeroEncoder() {
      const { encoder, to } = this.zero;
      this.run("zero", { encoder, to: withUnit(to, this.zeroQuantity) }, `Zeroing ${encoder}`);
    },
    inject() {
      const { target, kind, settings } = this.fault;
      const typed = (key) => withUnit(settings[key.name] ?? "", key, key.name === "rate" ? "/s" : "");
      const given = Object.fromEntries(this.faultKeys.map((key) => [key.name, typed(key)]));
      this.run("inject", { target, kind, settings: given }, `Injecting ${kind}`);
    },
    async addNote() {
      if ((await this.run("note", { text: this.note }, "The note")) !== undefined) this.note = "";
    },
  },
  template: `
    <div class="tools">
      <button :disabled="silent || status.armed" @click="askToArm">Arm…</button>
      <button @click="run('disarm', {}, 'Disarming')">Disarm</button>
      <button :disabled="(silent && !rig.summary.ended) || !status.fault" @click="run('reset', {}, 'The reset')">Reset</button>
    </div>
    <div v-if="confirming && !silent" class="confirm" role="alertdialog" aria-label="Arm the rig?"
      @keydown.esc="confirming = false">
      <p>Arm {{ nameOf(rig) }}?
        {{ status.real_motors?.length ? "These real motors may move: " + status.real_motors.join(", ") : "It has no real motors." }}</p>
      <div class="tools">
        <button ref="cancel" @click="confirming = false">Cancel</button>
        <button class="primary" @click="arm">Yes, arm</button>
      </div>
    </div>
    <p v-if="problem" class="bad">{{ problem }}</p>
    <div :class="{ stale: silent || problem }">
      <form class="tools" @submit.prevent="addNote">
        <input v-model="note" placeholder="A note for the log" aria-label="Note" required /><button>Add note</button>
      </form>
      <details><summary>Jog</summary><jog-controls :rig="rig" :parameters="parameters" /></details>
      <details v-if="encoders.length">
        <summary>Zero an encoder</summary>
        <form class="tools" @submit.prevent="zeroEncoder">
          <select v-model="zero.encoder" aria-label="Encoder"><option v-for="name in encoders">{{ name }}</option></select>
          <input v-model="zero.to" class="short" aria-label="It shall read" required />
          <span class="unit">{{ unitLabel(zeroQuantity) }}</span>
          <button>Zero</button>
        </form>
      </details>
      <details>
        <summary>Inject a fault</summary>
        <form @submit.prevent="inject">
          <div class="tools">
            <input v-model="fault.target" list="targets" placeholder="Target" aria-label="Target of the fault" required />
            <datalist id="targets"><option v-for="name in faultTargets" :value="name" /></datalist>
            <select v-model="fault.kind" class="short" aria-label="Kind of fault">
              <option v-for="(_, kind) in faults">{{ kind }}</option>
            </select>
          </div>
          <div v-for="key in faultKeys" :key="key.name" class="tools">
            <input v-model="fault.settings[key.name]" :placeholder="key.name" :aria-label="'Fault ' + key.name"
              :required="key.required" />
            <span class="unit">{{ unitLabel(key) }}{{ key.name === "rate" ? " a second" : "" }}</span>
          </div>
          <div class="tools"><button>Inject</button></div>
        </form>
      </details>
      <details>
        <summary>Save the tuning</summary>
        <form class="tools" @submit.prevent="run('save', { file }, 'Saving')">
          <input v-model="file" aria-label="File for the tuning" required /><button>Save</button>
        </form>
      </details>
      <details open>
        <summary>Parameters</summary>
        <div class="tools"><input v-model="query" type="search" placeholder="Search parameters" aria-label="Search parameters" /></div>
        <parameter v-for="name in listed" :key="name" :rig="rig" :name="name" :parameter="parameters[name]" :value="values[name]" />
        <p v-if="matching.length > listed.length" class="quiet">Search to see the other {{ matching.length - listed.length }}.</p>
      </details>
    </div>`,
};

/** What names a rig in the menu. Its source alone would not do, since another rig may come to use the same endpoint. */
const choiceOf = (rig) => `${rig.id} ${rig.description.name}`;

export default {
  components: { RigControls },
  data: () => ({ chosen: null }),
  computed: {
    mayOperate: () => state.mayOperate,
    rigs: () => state.rigs.filter((rig) => rig.description),
    rig() {
      return this.rigs.find((rig) => choiceOf(rig) === this.chosen);
    },
  },
  watch: {
    // The choice is made once, so that the controls never pass to another rig by themselves.
    rigs: {
      immediate: true,
      handler(rigs) {
        const likeliest = rigs.find((rig) => statusOf(rig).real_motors?.length) ?? rigs[0];
        if (likeliest) this.chosen ??= choiceOf(likeliest);
      },
    },
  },
  methods: { nameOf, choiceOf },
  template: `
    <section class="panel" aria-label="Operate">
      <p v-if="!mayOperate" class="quiet">This page can only stop the rig. To operate it, open the whole address that
        "rtsim view --operate" printed.</p>
      <template v-else>
        <div v-if="rigs.length > 1 || (rigs.length && !rig)" class="tools">
          <select v-model="chosen" aria-label="Rig to operate">
            <option v-for="each in rigs" :value="choiceOf(each)">{{ nameOf(each) }}</option>
          </select>
        </div>
        <rig-controls v-if="rig" :key="rig.id + rig.description.version" :rig="rig" />
        <p v-else class="quiet">{{ rigs.length ? "Choose the rig to operate." : "No rig has been heard yet." }}</p>
      </template>
    </section>`,
};
