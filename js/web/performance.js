import { setTimeOrigin } from 'ext:deno_web/15_performance.js';

export {
  Performance,
  PerformanceEntry,
  PerformanceMark,
  PerformanceMeasure,
  PerformanceObserver,
  PerformanceObserverEntryList,
  performance,
} from 'ext:deno_web/15_performance.js';

setTimeOrigin();
