import { Problem } from "./api.js";

const RETRY_MS = 3000;
/** A feed rests this many times as long as its last answer took, so a slow server is asked less. */
const COURTESY = 2;

/**
 * An answer that is kept fresh by asking again, since the Functions host cannot stream. The last answer
 * outlives a failure. A hidden tab asks nothing.
 * @template T
 */
export class Feed {
  /** @type {T | undefined} */
  value;
  /** @type {Problem | undefined} */
  problem;
  /** When `value` came. */
  heardAt = 0;

  #ask;
  #rest;
  #changed;
  #timer = 0;
  /** Numbers the requests, so that a slow reply cannot overwrite the reply to a later request. */
  #asked = 0;
  #isStopped = false;

  /**
   * @param {() => Promise<T>} ask
   * @param {(value: T) => number} rest milliseconds until it is worth asking again
   * @param {() => void} changed
   */
  constructor(ask, rest, changed) {
    this.#ask = ask;
    this.#rest = rest;
    this.#changed = changed;
  }

  /** Asks now, and from now on. */
  async refresh() {
    clearTimeout(this.#timer);
    if (this.#isStopped || document.hidden) return;
    const [question, since] = [++this.#asked, performance.now()];
    const answer = await this.#ask().catch(Problem.from);
    if (question !== this.#asked) return;

    let rest;
    if (answer instanceof Problem) {
      this.problem = answer;
      rest = Math.max(RETRY_MS, answer.retryAfterMs);
    } else {
      [this.value, this.problem, this.heardAt] = [answer, undefined, Date.now()];
      rest = Math.max(this.#rest(answer), COURTESY * (performance.now() - since));
    }
    // Polling stops after a refused sign-in. Signing in again starts it.
    if (!this.problem?.signIn) this.#timer = setTimeout(() => this.refresh(), rest);
    this.#changed();
  }

  stop() {
    clearTimeout(this.#timer);
    this.#isStopped = true;
    this.#asked += 1;
  }
}
