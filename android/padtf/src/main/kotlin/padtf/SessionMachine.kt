package padtf

import kotlin.math.abs

/** Only [PASSED] accepts the subject. */
enum class Status { RUNNING, PASSED, FAILED, EXPIRED }

enum class Guidance {
    SHOW_FACE, ONE_FACE, MOVE_CLOSER, MORE_LIGHT, CENTER_FACE, MOVE_BACK, HOLD_STILL, FACE_CAMERA, TURN_LESS,
}

enum class FailureReason {
    MOVED_EARLY, MOVED_LATE, WRONG_DIRECTION, FACE_LOST, MULTIPLE_FACES, FACE_CHANGED, FLAT_FACE, ATTACK,
}

/**
 * The state after a frame. [instruction] is the pose to move to or to keep, and null once the session has ended.
 * [progress] is the fraction of the steps that are complete. [isHolding] is whether the pose has been reached.
 */
data class SessionState(
    val status: Status = Status.RUNNING,
    val instruction: Pose? = Pose.CENTER,
    val guidance: Guidance? = null,
    val reason: FailureReason? = null,
    val progress: Double = 0.0,
    val isHolding: Boolean = false,
)

/** The port of padtf/runtime/session_machine.py, which documents the constants. Both pass one table of cases. */
internal class SessionMachine(
    private val challenge: Challenge,
    private val frameThreshold: Float,
    private val videoThreshold: Float,
    private val timeoutSeconds: Double = DEFAULT_TIMEOUT_SECONDS,
) {
    var state = SessionState()
        private set
    val scores = mutableListOf<Float>()

    private var steps = challenge.steps
    private var deadline = Double.POSITIVE_INFINITY
    private var timestamp = Double.NEGATIVE_INFINITY

    private var positioningStart = 0.0
    private val positioningFaces = mutableListOf<Face>()
    private var maxFaceHeight = Double.POSITIVE_INFINITY
    private var baseline = 0.0
    private var frontalFace: Face? = null // Set when the challenge starts.
    private var lastScoredFace: Face? = null
    private var lastFace: Face? = null
    private var lastFaceTimestamp = Double.NEGATIVE_INFINITY
    private var isLastFaceSkipped = false
    private var pose = Pose.CENTER

    private var stepIndex = 0
    private var moveStart = 0.0
    private var moveDeadline = Double.POSITIVE_INFINITY
    private var heldSeconds: Double? = null // Null until the requested pose is reached.
    private var stepScoreCount = 0
    private val parallaxes = Pose.entries.associateWith { mutableListOf<Double>() }
    private val aspectRatios = Pose.entries.associateWith { mutableListOf<Double>() }
    private var violationStart = Double.POSITIVE_INFINITY
    private var violationCount = 0
    private var mistakeCount = 0
    private var isRecovering = false

    private val isTrackingTimedOut get() = timestamp - lastFaceTimestamp > TRACKING_TIMEOUT_SECONDS
    private val sourcePose get() = steps.getOrNull(stepIndex - 1)?.pose ?: Pose.CENTER
    private val progress get() = stepIndex.toDouble() / steps.size

    init {
        require(timeoutSeconds > 0 && timeoutSeconds.isFinite()) {
            "timeoutSeconds must be positive and finite, not $timeoutSeconds"
        }
    }

    /** Advances by one frame. [computeScore] returns its passive score, and is called on a few frontal frames. */
    fun update(observation: Observation, computeScore: () -> Float): SessionState {
        if (state.status != Status.RUNNING) return state
        require(observation.timestamp.isFinite() && observation.timestamp >= timestamp) {
            "timestamp must be finite and must not decrease: got ${observation.timestamp} after $timestamp"
        }
        timestamp = observation.timestamp
        deadline = minOf(deadline, timestamp + timeoutSeconds)
        if (timestamp > deadline) return expire()
        state = frontalFace?.let { updateChallenge(observation, it, computeScore) } ?: updatePositioning(observation)
        return state
    }

    fun expire(): SessionState {
        if (state.status == Status.RUNNING) state = createFinalState(Status.EXPIRED)
        return state
    }

    private fun updatePositioning(observation: Observation): SessionState {
        val face = observation.face
        var issue = observation.issue
        if (face != null) {
            if (issue == Issue.TOO_CLOSE) maxFaceHeight = MOVE_BACK_SCALE * face.height
            else if (face.height > maxFaceHeight) issue = Issue.TOO_CLOSE
        }
        if (face == null || issue != null || !(abs(face.parallax) <= MAX_BASELINE_PARALLAX)) {
            positioningFaces.clear()
            return SessionState(guidance = issue?.guidance ?: Guidance.FACE_CAMERA)
        }
        val isSteady = isSameFace(face, positioningFaces.firstOrNull(), MAX_POSITIONING_DISTANCE)
        if (!isSteady || isTrackingTimedOut) {
            positioningFaces.clear()
            positioningStart = timestamp
        }
        positioningFaces += face
        lastFace = face
        lastFaceTimestamp = timestamp
        if (timestamp - positioningStart >= POSITIONING_SECONDS) {
            baseline = computeMedian(positioningFaces.map { it.parallax })
            frontalFace = face
            heldSeconds = 0.0
        }
        return createRunningState(null)
    }

    private fun updateChallenge(observation: Observation, frontalFace: Face, computeScore: () -> Float): SessionState {
        val (face, issue) = observation.face to observation.issue
        if (isTrackingTimedOut) {
            val reason = if (issue == Issue.MULTIPLE_FACES) FailureReason.MULTIPLE_FACES else FailureReason.FACE_LOST
            return createFinalState(Status.FAILED, reason)
        }
        if (face == null || !face.parallax.isFinite()) {
            val isProfile = issue == Issue.NO_FACE && pose != Pose.CENTER
            return createRunningState(if (isProfile) Guidance.TURN_LESS else issue?.guidance)
        }
        if (listOf(lastFace, frontalFace).none { isSameFace(face, it, MAX_CONSECUTIVE_DISTANCE) }) {
            // One such frame may be a detector error. It counts for nothing.
            if (isLastFaceSkipped) return createFinalState(Status.FAILED, FailureReason.FACE_CHANGED)
            isLastFaceSkipped = true
            return createRunningState(null)
        }
        isLastFaceSkipped = false
        val intervalSeconds = timestamp - lastFaceTimestamp
        lastFace = face
        lastFaceTimestamp = timestamp
        val parallax = face.parallax - baseline
        pose = classifyPose(parallax)
        parallaxes.getValue(pose) += parallax
        aspectRatios.getValue(pose) += face.aspectRatio

        detectMistake()?.let { mistake ->
            if (++mistakeCount > MAX_MISTAKES) return createFinalState(Status.FAILED, mistake)
            steps = steps + challenge.penaltySteps
            startMove(RECOVERY_TIMEOUT_SECONDS)
            isRecovering = true
        }

        val step = steps[stepIndex]
        val guidance = issue?.guidance.takeIf { step.pose == Pose.CENTER } // Only frontal frames are scored.
        if (pose != step.pose) {
            if (pose == Pose.CENTER && sourcePose != Pose.CENTER) { // Halfway from one side to the other.
                moveDeadline = maxOf(moveDeadline, moveStart + CROSSING_TIMEOUT_SECONDS)
            }
            return createRunningState(guidance)
        }
        val incrementSeconds = if (guidance == null) minOf(intervalSeconds, MAX_HOLD_INCREMENT_SECONDS) else 0.0
        val elapsedSeconds = (heldSeconds ?: 0.0) + incrementSeconds
        heldSeconds = elapsedSeconds
        isRecovering = false
        val pendingOffset = step.scoreOffsets.getOrNull(stepScoreCount)
        if (pendingOffset != null && elapsedSeconds >= pendingOffset && issue == null) {
            val isUnchanged = face.computeSignatureDistance(lastScoredFace ?: frontalFace) <= MAX_FRONTAL_DISTANCE &&
                face.computeSignatureDistance(frontalFace) <= MAX_DRIFT_DISTANCE
            if (!isUnchanged) return createFinalState(Status.FAILED, FailureReason.FACE_CHANGED)
            lastScoredFace = face
            scores += computeScore().takeIf { it >= 0 } ?: 0f // NaN counts as an attack.
            stepScoreCount++
        }
        if (elapsedSeconds < step.holdSeconds || stepScoreCount < step.scoreOffsets.size) {
            return createRunningState(guidance)
        }

        if (++stepIndex == steps.size) return decideResult()
        startMove(RESPONSE_TIMEOUT_SECONDS)
        stepScoreCount = 0
        return createRunningState(null)
    }

    private fun startMove(timeoutSeconds: Double) {
        moveStart = timestamp
        moveDeadline = timestamp + timeoutSeconds
        heldSeconds = null
        violationStart = Double.POSITIVE_INFINITY
    }

    private fun classifyPose(parallax: Double): Pose {
        val turn = if (parallax > 0) Pose.TURN_LEFT else Pose.TURN_RIGHT
        val isTurned = abs(parallax) >= MIN_TURN_PARALLAX || (abs(parallax) > MAX_CENTER_PARALLAX && pose == turn)
        return if (isTurned) turn else Pose.CENTER
    }

    private fun detectMistake(): FailureReason? {
        val target = steps[stepIndex].pose
        val mistake = when {
            heldSeconds != null -> FailureReason.MOVED_EARLY.takeIf { pose != target }
            timestamp > moveDeadline -> return FailureReason.MOVED_LATE
            isRecovering -> return null
            pose != sourcePose && timestamp - moveStart < MIN_RESPONSE_SECONDS -> return FailureReason.MOVED_EARLY
            pose in listOf(sourcePose, Pose.CENTER, target) -> null
            else -> FailureReason.WRONG_DIRECTION
        }
        if (mistake != null && violationStart.isInfinite()) violationCount++
        violationStart = if (mistake == null) Double.POSITIVE_INFINITY else minOf(violationStart, timestamp)
        val isPersistent = timestamp - violationStart >= MIN_VIOLATION_SECONDS
        return mistake.takeIf { isPersistent || violationCount > MAX_IGNORED_VIOLATIONS }
    }

    private fun isSameFace(face: Face, other: Face?, maxDistance: Double) = other != null &&
        face.box.overlap(other.box) >= MIN_TRACKING_IOU && face.computeSignatureDistance(other) <= maxDistance

    private fun isSolid(): Boolean {
        if (parallaxes.values.any { it.isEmpty() }) return false
        val (_, leftParallax, rightParallax) = parallaxes.values.map(::computeMedian) // In the order of Pose.
        val (centerRatio, leftRatio, rightRatio) = aspectRatios.values.map(::computeMedian)
        val frontalRatio = maxOf(centerRatio, MIN_FRONTAL_ASPECT_RATIO)
        return leftParallax - rightParallax >= MIN_PARALLAX_RANGE &&
            leftParallax >= MIN_PARALLAX_PER_FORESHORTENING * (1 - leftRatio / frontalRatio) &&
            -rightParallax >= MIN_PARALLAX_PER_FORESHORTENING * (1 - rightRatio / frontalRatio)
    }

    private fun decideResult(): SessionState {
        if (!isSolid()) return createFinalState(Status.FAILED, FailureReason.FLAT_FACE)
        val isBonaFide = scores.size >= MIN_CLIP_FRAMES && aggregateScores(scores) >= videoThreshold &&
            scores.max() >= frameThreshold // The reference image must be bona fide by itself.
        if (!isBonaFide) return createFinalState(Status.FAILED, FailureReason.ATTACK)
        return createFinalState(Status.PASSED)
    }

    private fun createRunningState(guidance: Guidance?) =
        SessionState(Status.RUNNING, steps[stepIndex].pose, guidance, null, progress, heldSeconds != null)

    private fun createFinalState(status: Status, reason: FailureReason? = null) =
        SessionState(status, null, null, reason, progress)

    private fun computeMedian(values: List<Double>) =
        values.sorted().let { (it[(it.size - 1) / 2] + it[it.size / 2]) / 2 }

    companion object {
        const val DEFAULT_TIMEOUT_SECONDS = 45.0
        private const val POSITIONING_SECONDS = 0.3
        private const val MIN_RESPONSE_SECONDS = 0.3
        private const val RESPONSE_TIMEOUT_SECONDS = 2.3
        private const val CROSSING_TIMEOUT_SECONDS = 3.3
        private const val RECOVERY_TIMEOUT_SECONDS = 4.0
        private const val TRACKING_TIMEOUT_SECONDS = 1.5
        private const val MAX_MISTAKES = 1
        private const val MOVE_BACK_SCALE = 0.75
        private const val MIN_VIOLATION_SECONDS = 0.12
        private const val MAX_IGNORED_VIOLATIONS = 3
        private const val MAX_HOLD_INCREMENT_SECONDS = 0.25
        private const val MIN_CLIP_FRAMES = 5
        private const val MAX_BASELINE_PARALLAX = 0.15
        private const val MIN_TURN_PARALLAX = 0.2
        private const val MAX_CENTER_PARALLAX = 0.12
        private const val MIN_PARALLAX_RANGE = 0.36
        private const val MIN_PARALLAX_PER_FORESHORTENING = 1.0
        private const val MIN_FRONTAL_ASPECT_RATIO = 0.8
        private const val MAX_POSITIONING_DISTANCE = 0.04
        private const val MAX_CONSECUTIVE_DISTANCE = 0.08
        private const val MAX_FRONTAL_DISTANCE = 0.07
        private const val MAX_DRIFT_DISTANCE = 0.14
    }
}
