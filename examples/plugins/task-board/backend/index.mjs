// Stores each workspace's tasks in a file, and notifies the open boards of changes.

import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** @typedef {{ id: string, title: string, done: boolean }} Task */

/**
 * The session ids of the most recently opened boards. Events for a closed session are dropped.
 * @type {string[]}
 */
let boardSessionIds = [];

/** @param {any} call @param {any} host */
const getTasksPath = (call, host) => join(host.dataDir, `${call.scope.workspaceId}.json`);

/** @param {any} call @param {any} host @returns {Task[]} */
function loadTasks(call, host) {
  const file = getTasksPath(call, host);
  return existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')).tasks : [];
}

/** @param {any} call @param {any} host @param {Task[]} tasks */
function saveTasks(call, host, tasks) {
  const file = getTasksPath(call, host);
  writeFileSync(`${file}.new`, JSON.stringify({ version: 1, tasks }));
  renameSync(`${file}.new`, file);
  for (const session of boardSessionIds) host.emit(session, 'tasks', tasks);
}

/** @param {any} call @param {any} host @param {unknown} title */
function addTask(call, host, title) {
  if (typeof title !== 'string' || !title.trim()) throw new Error('a task needs a title');
  if (title.trim().length > 200) throw new Error('a title can have at most 200 characters');
  const tasks = loadTasks(call, host);
  const openCount = tasks.filter(({ done }) => !done).length;
  if (openCount >= call.config['most-open'])
    throw new Error(`${openCount} tasks are open already; finish one first`);
  const task = { id: crypto.randomUUID(), title: title.trim(), done: false };
  saveTasks(call, host, [...tasks, task]);
  console.log(`added "${task.title}"`);
  return task;
}

/** @type {Record<string, (call: any, host: any) => unknown>} */
export default {
  'tools.add': (call, host) => addTask(call, host, call.arguments.title),
  'tasks.add': (call, host) => addTask(call, host, call.params.title),
  'tasks.watch'(call, host) {
    boardSessionIds = [...boardSessionIds.slice(-15), call.sessionId];
    return loadTasks(call, host);
  },
  'tasks.mark'(call, host) {
    const { id, done } = call.params;
    const tasks = loadTasks(call, host).map((task) =>
      task.id === id ? { ...task, done: Boolean(done) } : task,
    );
    saveTasks(call, host, tasks);
  },
  'tasks.remove'(call, host) {
    const remainingTasks = loadTasks(call, host).filter(({ id }) => id !== call.params.id);
    saveTasks(call, host, remainingTasks);
  },
};
