export type Units = 'metric' | 'imperial';

export function temperature(degrees: number, units: Units): string {
  return `${degrees} °${units === 'metric' ? 'C' : 'F'}`;
}
