import type { BridgeRequest } from 'isoplug/echo';

export const events: EventTarget;
export const request: BridgeRequest;
