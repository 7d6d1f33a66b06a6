import { definePlugin } from 'nexa-plugin';

export default definePlugin({
  id: 'my-plugin',
  activate(api) {
    // The manifest's `contributes` must list each event.
    api.registerHook('tool-finish', ({ tool, isError, text }) => {
      if (isError) console.warn(`${tool} failed: ${text}`);
    });
  },
});
