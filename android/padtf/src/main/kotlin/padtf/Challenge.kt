package padtf

import java.security.SecureRandom
import kotlin.random.Random
import kotlin.random.asKotlinRandom

/** Left and right are the subject's own. */
enum class Pose { CENTER, TURN_LEFT, TURN_RIGHT }

/** Move to [pose] and stay for [holdSeconds]. A frame is scored at each of [scoreOffsets] in the hold. */
data class Step(val pose: Pose, val holdSeconds: Double, val scoreOffsets: List<Double> = emptyList())

/** [steps] start and end at the center. [penaltySteps] are appended after the first mistake. */
data class Challenge(val steps: List<Step>, val penaltySteps: List<Step>) {
    companion object {
        private const val MOVE_COUNT = 6
        private const val END_STEP_SCORE_COUNT = 2
        private val HOLD_SECONDS = 0.0..0.3
        private val LONG_HOLD_SECONDS = 2.3..2.6

        /** Every sequence of [MOVE_COUNT] moves from center to center with both turns and a center in between. */
        private val POSE_SEQUENCES = (1..MOVE_COUNT)
            .fold(listOf(listOf(Pose.CENTER))) { prefixes, _ ->
                prefixes.flatMap { prefix -> (Pose.entries - prefix.last()).map { prefix + it } }
            }
            .filter { it.last() == Pose.CENTER && it.subList(1, MOVE_COUNT).containsAll(Pose.entries) }
            .filter { it[MOVE_COUNT / 2] != Pose.CENTER } // Two sweeps resemble a loop of an ordinary clip.

        /** Samples a challenge. Pass a seeded [rng] only in tests. */
        fun generate(rng: Random = SecureRandom().asKotlinRandom()): Challenge {
            val penaltyPoses = List(2) { listOf((Pose.entries - Pose.CENTER).random(rng), Pose.CENTER) }.flatten()
            return Challenge(generateSteps(POSE_SEQUENCES.random(rng), rng), generateSteps(penaltyPoses, rng))
        }

        private fun generateSteps(poses: List<Pose>, rng: Random): List<Step> {
            val longHoldIndex = rng.nextInt(poses.size - 1) // Never the last step: no move follows that could be early.
            return poses.mapIndexed { index, pose ->
                val holdRange = if (index == longHoldIndex) LONG_HOLD_SECONDS else HOLD_SECONDS
                val holdSeconds = rng.nextDouble(holdRange.start, holdRange.endInclusive)
                val scoreCount = when {
                    pose != Pose.CENTER -> 0
                    index == 0 || index == poses.lastIndex -> END_STEP_SCORE_COUNT
                    else -> 1
                }
                Step(pose, holdSeconds, List(scoreCount) { holdSeconds * rng.nextDouble() }.sorted())
            }
        }
    }
}
