import { acceptTasks } from '../entry.js';
import { request } from '../host.js';

addEventListener('keydown', ({ key }) => key === 'Escape' && request('window.close'));

await acceptTasks('draft', ({ title }) => request('notification.show', { message: `Added: ${title}` }));
