// node:perf_hooks: the Web's user timing, and histograms.

import * as timing from 'ext:deno_web/15_performance.js';
import { performance } from '../web/performance.js';
import { EventLoopHistogram, RecordableHistogram } from './internal/histogram.js';

export default {
  performance,
  Performance: timing.Performance,
  PerformanceEntry: timing.PerformanceEntry,
  PerformanceMark: timing.PerformanceMark,
  PerformanceMeasure: timing.PerformanceMeasure,
  PerformanceObserver: timing.PerformanceObserver,
  PerformanceObserverEntryList: timing.PerformanceObserverEntryList,
  /** @param {ConstructorParameters<typeof RecordableHistogram>[0]} [options] */
  createHistogram: (options) => new RecordableHistogram(options),
  /** @param {{ resolution?: number }} [options] */
  monitorEventLoopDelay: (options) => new EventLoopHistogram(options),
};
